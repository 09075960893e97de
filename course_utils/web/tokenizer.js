// Byte-level BPE, from the contents of a tokenizer.json. chat.py refuses the kinds that this can't do.
// As in the lesson, a mark such as <|im_end|> is only text when it is typed, and has no text when it is decoded.
Loopcraft.tokenizer = file => {
  "use strict";
  if (!file) {  // The tiny model has a token for each ASCII character.
    return {
      longest: 2,
      encode: text => Array.from(text, letter => letter < "\x80" ? letter.charCodeAt(0) : 63),
      decode: tokens => tokens.map(token => token < 32 || token > 126 ? "·" : String.fromCharCode(token)).join(""),
    };
  }
  // In the file each byte is a visible letter: itself if it is one, or else the next from U+0100 on.
  let spare = 256;
  const isVisible = byte => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  const letters = Array.from({length: 256}, (_, byte) => String.fromCharCode(isVisible(byte) ? byte : spare++));
  const bytes = new Map(letters.map((letter, byte) => [letter, byte]));
  const numbers = new Map(Object.entries(file.model.vocab)), pieces = [];
  for (const [piece, token] of numbers) pieces[token] = piece;
  for (const {id} of file.added_tokens) pieces[id] = "";
  const ranks = new Map(file.model.merges.map((pair, rank) => [Array.isArray(pair) ? pair.join(" ") : pair, rank]));

  // JavaScript's \s is not quite Unicode's white space.
  const WORD =
    /'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\p{White_Space}\p{L}\p{N}]+|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+/gu;
  const cuts = (file.pre_tokenizer.pretokenizers ?? [file.pre_tokenizer]).map(step =>
    step.type === "ByteLevel" ? WORD : step.individual_digits ? /\p{N}|\P{N}+/gu : /\p{N}+|\P{N}+/gu);
  const encoder = new TextEncoder(), decoder = new TextDecoder("utf-8", {ignoreBOM: true});

  // Joins the neighbours of lowest rank, again and again. A byte that the vocabulary lacks is dropped.
  function merged(word) {
    const all = Array.from(encoder.encode(word), byte => letters[byte]);
    if (file.model.ignore_merges && numbers.has(all.join(""))) return [all.join("")];
    const parts = all.filter(letter => numbers.has(letter));
    const rankAt = at => ranks.get(`${parts[at]} ${parts[at + 1] ?? ""}`) ?? ranks.size;
    const order = parts.map((_, at) => rankAt(at));
    for (;;) {
      let best = 0;
      for (let at = 1; at < order.length; at++) if (order[at] < order[best]) best = at;
      if (!(order[best] < ranks.size)) return parts;
      parts.splice(best, 2, parts[best] + parts[best + 1]);
      order.splice(best, 2, rankAt(best));
      if (best) order[best - 1] = rankAt(best - 1);
    }
  }

  return {
    longest: pieces.reduce((most, piece) => Math.max(most, piece.length), 0),  // No token has more letters.
    encode: text => cuts.reduce((words, cut) => words.flatMap(word => word.match(cut) ?? []), [text])
      .flatMap(merged).map(piece => numbers.get(piece)),
    decode: tokens =>
      decoder.decode(Uint8Array.from(tokens.map(token => pieces[token] ?? "").join(""), letter => bytes.get(letter))),
  };
};
