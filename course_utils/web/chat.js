// The controls of the chat page. What the user or the model wrote reaches the page only as textContent.
(async () => {
  "use strict";
  const [log, form, field, send, stop, again, status, bar, used] =
    ["log", "form", "message", "send", "stop", "again", "status", "weights", "used"].map(id => document.getElementById(id));
  const tell = sentence => { status.textContent = sentence; };
  let chat, stopper, replying;

  function enter(state) {
    form.dataset.state = state;
    const focused = document.activeElement;
    send.disabled = state !== "ready";
    stop.disabled = state !== "busy";
    again.disabled = !chat;
    if (focused?.disabled) field.focus();
    log.setAttribute("aria-busy", state === "busy");  // A screen reader then reads a reply once, whole.
    if (chat) used.textContent = `${chat.tokens().length} of ${chat.capacity} tokens are used.`;
  }

  function show(speaker, text) {
    const turn = document.getElementById(speaker).content.firstElementChild.cloneNode(true);
    Object.assign(turn.lastElementChild, {textContent: text, dir: "auto"});
    log.append(turn);
    log.scrollTop = log.scrollHeight;
    return turn.lastElementChild;
  }

  async function answer() {
    const output = show("model", ""), times = [];
    stopper = new AbortController();
    enter("busy");
    tell("The model is replying.");
    try {
      for await (const text of chat.reply(stopper.signal)) {
        const isFollowing = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
        output.textContent = text;
        if (isFollowing) log.scrollTop = log.scrollHeight;
        times.push(performance.now());
      }
    } catch (error) {
      tell(`The model failed: ${error.message}`);
      return enter("ready");
    }
    const count = times.length, seconds = (times.at(-1) - times[0]) / 1000;
    const pace = seconds > 0 ? `, at ${Math.round((count - 1) / seconds)} a second` : "";
    tell(chat.tokens().length >= chat.capacity
      ? `The context is full: the model holds ${chat.capacity} tokens. Start a new conversation to go on.`
      : `The reply ${stopper.signal.aborted ? "was stopped after" : "has"} ${count} token${count === 1 ? "" : "s"}${pace}.`);
    enter("ready");
  }

  form.onsubmit = event => {
    event.preventDefault();
    if (form.dataset.state !== "ready" || !field.value.trim()) return;
    if (!chat.say(field.value)) {
      const left = chat.capacity - chat.tokens().length;
      return tell(left < chat.capacity
        ? `The context is too full for this message: ${left} of its ${chat.capacity} tokens are left. Start a new conversation to go on.`
        : `This message is too long for the model's context of ${chat.capacity} tokens. Shorten it.`);
    }
    show("user", field.value);
    field.value = "";
    replying = answer();
  };
  field.onkeydown = event => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  stop.onclick = () => stopper?.abort();
  document.onkeydown = event => { if (event.key === "Escape") stopper?.abort(); };
  again.onclick = async () => {
    stopper?.abort();
    await replying;
    chat.reset();
    log.replaceChildren();
    tell("This is a new conversation.");
    enter("ready");
    field.focus();
  };

  try {
    chat = await Loopcraft.openConversation(".", (done, all) => {
      Object.assign(bar, {max: all, value: done});
      used.textContent = `${(done / 1e6).toFixed(0)} of ${(all / 1e6).toFixed(0)} MB have arrived.`;
    });
    tell("The model is ready.");
  } catch (error) {
    tell(`The model could not be loaded. ${error.message}`);
    used.textContent = "";
  }
  bar.hidden = true;
  enter(chat ? "ready" : "failed");
})();
