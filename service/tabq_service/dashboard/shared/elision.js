// Abbreviation of long names that have words in common.

// A word starts at a letter after punctuation, or after a comma. So "seed-0" is one word.
const WORD_BOUNDARY = /(?<=[^\p{L}\p{N}])(?=\p{L})|(?<=,)/u;

/** If any of `texts` exceeds `maxLength`, replaces the words common to all of them with "…". */
export function elideCommonWords(texts, maxLength) {
  if (texts.length < 2 || texts.every((text) => text.length <= maxLength)) return texts;
  const split = texts.map((text) => text.split(WORD_BOUNDARY));
  const isCommonAt = (word, index) => split.every((words) => words.at(index) === word);
  const elided = split.map((words) => {
    const isShared = (word, index) => isCommonAt(word, index) || isCommonAt(word, index - words.length);
    return words
      .map((word, index) => (isShared(word, index) ? "…" : word))
      .join("")
      .replace(/…+/g, "…");
  });
  return new Set(elided).size === texts.length && !elided.includes("…") ? elided : texts;
}
