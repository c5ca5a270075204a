site_name: tabq
strict: true
theme:
  name: readthedocs
  highlightjs: false # it would load from another host
hooks: [scripts/mkdocs_hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides: how-to/
  - Concepts: concepts/
  - Reference: reference/
  - More:
      - examples.md
      - troubleshooting.md
      - glossary.md
      - performance.md
      - platforms.md
      - architecture.md
