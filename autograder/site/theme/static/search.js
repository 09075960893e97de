// Finds, ranks and shows what a query matches in the index of sections that autograder/site/extension.py writes.
// The query and the lessons' text only ever become text nodes.
"use strict";

(() => {
  const EXCERPT_LENGTH = 200;
  const stemmer = new Stemmer();
  const stems = new Map();
  const withZ = (word) => word.replace(/is(?=(e[dsr]?|ing|ations?)$)/, "iz");
  const stem = (word) => stems.get(word) ?? stems.set(word, stemmer.stemWord(withZ(word))).get(word);

  function element(name, className, ...children) {
    const made = Object.assign(document.createElement(name), { className });
    made.append(...children);
    return made;
  }

  /** Matches these letters however they are joined: `maxpool` finds "max-pooling", and `3x3` finds "3 × 3". */
  function spelling(text) {
    // Two numbers never run together: "1 6" is not 16.
    const letters = [...text.replace(/(?<!\d)[\s_‐–-]|[\s_‐–-](?!\d)/g, "")];
    const pieces = letters.map((letter, at) => {
      const isTimes = letter === "x" && /\dx\d/.test(letters.slice(at - 1, at + 2).join(""));
      const gap = at && !/\d\d/.test(letters[at - 1] + letter) ? "[\\s_‐–-]?" : "";
      return gap + (isTimes ? "(?:[x×]|by)" : _escapeRegExp(letter));
    });
    const kind = (letter) => (/\d/.test(letter) ? "\\d" : /[a-z]/.test(letter) ? "[a-z]" : "(?!)");
    const ending = /[a-z]/.test(letters.at(-1)) && letters.length > 3 ? "(?:s|ed|ing)?" : "";
    const pattern = `(?<!${kind(letters[0])})${pieces.join("")}${ending}(?!${kind(letters.at(-1))})`;
    return new RegExp(letters.length > 2 ? pattern : "(?!)", "gi");
  }

  const spansOf = (text, pattern) => [...text.matchAll(pattern)].map((hit) => [hit.index, hit.index + hit[0].length]);

  /** Where the query shows in a text: as it was typed, or else in another spelling, or else word by word. */
  function look(text, { phrase, respelt, terms, spellings }) {
    for (const [pattern, exact] of [[phrase, 1], [respelt, 0.75]]) {
      const spans = spansOf(text, pattern);
      if (spans.length) return { text, spans, found: new Set(terms), exact };
    }
    const [found, spans] = [new Set(), []];
    for (const hit of text.matchAll(/[\p{L}\p{N}_]+/gu)) {
      const word = hit[0].toLowerCase();
      const forms = [word, ...word.split("_")].map(stem);
      const met = terms.filter((term) => forms.includes(term) || (isPartial(term) && word.includes(term)));
      met.forEach((term) => found.add(term));
      if (met.length) spans.push([hit.index, hit.index + hit[0].length]);
    }
    for (const [term, pattern] of spellings)
      for (const [start, end] of spansOf(text, pattern)) {
        found.add(term);
        if (!spans.some(([from, to]) => from < end && start < to)) spans.push([start, end]);
      }
    return { text, spans: spans.sort(([a], [b]) => a - b), found, exact: 0 };
  }

  const indexes = () => [Search._index.terms, Search._index.titleterms];

  /** A word that the course never uses is taken as a part of longer ones. */
  const isPartial = (term) => term.length > 2 && !indexes().some((index) => Object.hasOwn(index, term));

  /** The links of the sections that the index has for a word, which include those that fold it away. */
  function indexed(term) {
    const fits = isPartial(term) ? (word) => word.includes(term) : (word) => word === term;
    const numbers = indexes().flatMap((index) => Object.keys(index).filter(fits).flatMap((word) => index[word]));
    return new Set(numbers.map((number) => Search._index.docnames[number]));
  }

  function marked({ text, spans }, from = 0, to = text.length) {
    const parts = [];
    for (const [start, end] of spans.filter(([start, end]) => start >= from && end <= to)) {
      parts.push(text.slice(from, start), element("mark", "", text.slice(start, end)));
      from = end;
    }
    return [...parts, text.slice(from, to)];
  }

  function excerpt(passage) {
    const { text, spans } = passage;
    const [start, end] = spans[0] ?? [0, 0];
    const wanted = Math.max(0, Math.min(start - EXCERPT_LENGTH / 3, text.length - EXCERPT_LENGTH));
    const from = text.lastIndexOf(" ", wanted) + 1;
    const space = text.indexOf(" ", Math.max(end, from + EXCERPT_LENGTH));
    const to = space < 0 ? text.length : space;
    const parts = [from ? "… " : "", ...marked(passage, from, to), to < text.length ? " …" : ""];
    return element("p", passage.isCode ? "excerpt excerpt-code" : "excerpt", ...parts);
  }

  function assess(section, query) {
    const title = look(section.title, query);
    const passages = [
      ...section.prose.map((text) => look(text, query)),
      ...section.code.map((text) => ({ ...look(text, query), isCode: true })),
    ];
    const worth = (passage) => passage.found.size + passage.exact;
    const best = passages.reduce((a, b) => (worth(b) > worth(a) ? b : a), passages[0]);
    const seen = [title, ...passages].filter((passage) => passage.spans.length);
    // The index has the words of hints and solutions, and these passages have not.
    const isFolded = query.terms.some((term) => !seen.some((passage) => passage.found.has(term)));
    const share = title.spans.reduce((sum, [start, end]) => sum + end - start, 0) / (title.text.length || 1);
    const score =
      -100 * isFolded +
      20 * Math.max(0, ...seen.map((passage) => passage.exact)) +
      (title.spans.length ? 4 + 8 * share : 0) +
      (best ? 2 * best.found.size + !best.isCode : 0) +
      Math.log2(1 + seen.length);
    return { section, title, best, isFolded, isSeen: seen.length > 0, score };
  }

  function item({ section, title, best, isFolded, isSeen }) {
    const link = Object.assign(element("a", "", ...marked(title)), { href: section.link });
    const made = element("li", "", link);
    if (section.page !== section.title) made.append(element("p", "found-in", section.page));
    if (best && isSeen) made.append(excerpt(best));
    if (isFolded) made.append(element("p", "excerpt found-in", "A match is in a folded hint or solution."));
    return made;
  }

  Search.query = (typed) => {
    const text = typed.trim().replace(/\s+/g, " ");
    const plain = text.toLowerCase().replace(/(?<=\d) ?(?:[x×]|by) ?(?=\d)/g, "x");
    const words = splitQuery(plain).filter((word) => !stopwords.has(word) && /\D/.test(word));
    const spellings = new Map(words.map((word) => [stem(word), spelling(word)]));
    const terms = [...spellings.keys()];
    const edge = (letter) => (/\w/.test(letter) ? "\\b" : "");
    const pattern = edge(text.at(0) ?? "") + _escapeRegExp(text) + edge(text.at(-1) ?? "");
    const query = { terms, spellings, phrase: new RegExp(text ? pattern : "(?!)", "gi"), respelt: spelling(plain) };
    const hits = new Map(terms.map((term) => [term, indexed(term)]));
    const matches = ({ link, title, prose, code }) => {
      const shows = (pattern) => [title, ...prose, ...code].some((passage) => passage.search(pattern) >= 0);
      const has = (term) => hits.get(term).has(link) || shows(spellings.get(term));
      // The index leaves out numbers, signs and the commonest words, so these are looked for as typed.
      return shows(query.respelt) || (terms.length ? terms.every(has) : shows(query.phrase));
    };
    const results = Search._index.sections.filter(matches).map((section) => assess(section, query));
    Search.stopPulse();
    Search.title.textContent = "Search results";
    const count = ["No section matches", "1 section matches"][results.length] ?? `${results.length} sections match`;
    Search.status.textContent = `${count} “${text}”.`;
    Search.output.replaceChildren(...results.sort((a, b) => b.score - a.score).map(item));
  };
})();
