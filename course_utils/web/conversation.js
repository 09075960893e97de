// A conversation with an exported language model. It feeds tokens and picks them as the lesson's Python does.
Loopcraft.conversation = (model, tokenizer, {capacity, ends, turns, worthAChunk}) => {
  const CHUNK = model.functions.prefill.inputs[0].shape[0], SLICE = 12;  // A slice is in milliseconds.
  let tokens = [], cached = 0, rested = 0;

  // A page on disk can't load a worker's script, so the model runs here, in slices between which the page
  // draws and listens. A timer would do too, but in a hidden tab it fires only once a second.
  const channel = new MessageChannel();
  async function run(name, given) {
    const steps = model.steps(name, given, [cached]);
    for (;;) {
      const {done, value} = steps.next();
      if (done) return value;
      if (performance.now() - rested < SLICE) continue;
      await new Promise(resume => { channel.port1.onmessage = resume; channel.port2.postMessage(0); });
      rested = performance.now();
    }
  }

  // Feeds what the cache lacks, and gives the logits that follow, or nothing if it is stopped.
  async function feed(signal) {
    let logits;
    while (cached < tokens.length && !signal?.aborted) {
      // The last token always takes a step of its own, since only a step gives logits.
      const left = tokens.length - cached, isChunk = left > worthAChunk && cached + CHUNK <= capacity;
      const count = isChunk ? Math.min(CHUNK, left - 1) : 1, given = new Int32Array(isChunk ? CHUNK : 1);
      given.set(tokens.slice(cached, cached + count));
      logits = await run(isChunk ? "prefill" : "decode", given);
      cached += count;
    }
    return signal?.aborted ? null : logits;
  }

  // Adds the user's turn, if that leaves room for a reply, and says whether it did.
  function say(message) {
    if (message.length > capacity * tokenizer.longest) return false;
    const turn = turns[tokens.length ? "later" : "first"].flatMap(part =>
      typeof part === "number" ? part : tokenizer.encode(part.split("{message}").join(message)));
    if (tokens.length + turn.length >= capacity) return false;
    tokens.push(...turn);
    return true;
  }

  // After each token, yields the whole reply so far. It ends at an end token, a full cache or the signal.
  async function* reply(signal) {
    const first = tokens.length;
    for (let logits; tokens.length < capacity && (logits = await feed(signal));) {
      let token = 0;
      for (let other = 1; other < logits.length; other++) if (logits[other] > logits[token]) token = other;
      if (ends.includes(token)) return;
      tokens.push(token);
      // A letter may take several tokens, until the last of which it decodes as this sign.
      yield tokenizer.decode(tokens.slice(first)).replace(/\uFFFD+$/, "");
    }
  }

  return {say, reply, capacity, tokens: () => [...tokens], reset() { tokens = []; cached = 0; }};
};

// Loads an export. `folder` is its address, from the page.
Loopcraft.openConversation = async (folder, onProgress) => {
  const settings = await Loopcraft.data(`${folder}/chat-data.js`);
  const model = await Loopcraft.load(`${folder}/model.js`, {onProgress});
  return Loopcraft.conversation(model, Loopcraft.tokenizer(settings.tokenizer), settings);
};
