"""MkDocs hooks: the navigation lists each directory's pages, and a link to a source file becomes its path."""

import posixpath
import re
from pathlib import Path


def on_config(config):
    """Replaces each navigation entry of the form `Title: directory/` with the pages in that directory."""
    root = Path(config.docs_dir)
    for entry in config.nav:
        for title, target in entry.items():
            if isinstance(target, str) and target.endswith("/"):
                entry[title] = sorted(target + path.name for path in (root / target).glob("*.md"))


def on_page_markdown(markdown, page, **_):
    """Rewrites links that leave docs/, since the site does not hold their targets."""

    def rewrite_link(match):
        path = posixpath.normpath(posixpath.join(posixpath.dirname(page.file.src_uri), match[2]))
        return f"{match[1]} (`{path.removeprefix('../')}`)" if path.startswith("../") else match[0]

    return re.sub(r"\[([^]]+)\]\((\.\./[^)]+)\)", rewrite_link, markdown)
