// The drawing pad. Its HTML is made in drawing.py, and `source` is what Loopcraft.load takes.
async function pad(root, source) {
  const find = selector => root.querySelector(selector), all = selector => [...root.querySelectorAll(selector)];
  const slate = find(".lc-slate"), status = find("[role=status]"), SIDE = 28, PIXELS = SIDE * SIDE;
  const say = text => status.textContent === text || (status.textContent = text);
  root.dataset.state = "loading";
  find(".lc-instead").style.display = "none";
  find(".lc-live").style.display = "";
  let model;
  try {
    model = await Loopcraft.load(source, {
      onProgress: (done, total) => say(`Loading the network: ${Math.round(100 * done / total)}%`),
    });
  } catch (error) {
    root.dataset.state = "failed";
    return say(error.message);
  }
  const {layers, hues} = model.about, samples = Loopcraft.decode(model.about.samples);
  const outputs = model.functions.main.output, input = new Float32Array(outputs[0].shape[0] * PIXELS);
  const channels = hue => hue.match(/\w\w/g).map(pair => parseInt(pair, 16));
  const [above, below, zero] = [hues.above, hues.below, hues.zero].map(channels);
  const newCanvas = (width, height) => Object.assign(document.createElement("canvas"), {width, height});

  // Gives a function that draws one image's share of a layer's output, as a sheet of planes.
  function figure(name, [, ...shape]) {
    const size = shape.reduce((a, b) => a * b, 1), isImage = shape.length > 2;
    const isChannelsLast = isImage && shape[0] === shape[1] && shape[1] !== shape[2];
    const width = isChannelsLast ? shape[1] : isImage ? shape.at(-1) : size <= 16 ? size : Math.ceil(Math.sqrt(size));
    const height = isChannelsLast ? shape[0] : isImage ? shape.at(-2) : Math.ceil(size / width);
    const planes = Math.ceil(size / (width * height)), across = Math.min(planes, 8);
    const canvas = newCanvas(across * (width + 1) - 1, Math.ceil(planes / across) * (height + 1) - 1);
    const zoom = Math.min(160 / canvas.width, 80 / canvas.height, 8);
    canvas.style = `display:block;width:${Math.round(zoom * canvas.width)}px`;
    if (zoom >= 1.4) canvas.style.imageRendering = "pixelated";
    canvas.setAttribute("role", "img");
    const box = find(".lc-layers").appendChild(document.createElement("div"));
    const [title, sizes] = [name, shape.join("×")].map(text =>
      Object.assign(document.createElement("span"), {textContent: text}));
    title.style = "font-size:12.5px;font-weight:600";
    sizes.style = "font-size:12.5px;opacity:0.72";
    box.append(title, " ", sizes, canvas);
    const context = canvas.getContext("2d"), sheet = context.createImageData(canvas.width, canvas.height);
    return values => {
      let low = Infinity, high = -Infinity;
      for (let i = 0; i < size; i++) [low, high] = [Math.min(low, Number(values[i])), Math.max(high, Number(values[i]))];
      const scale = Math.max(-low, high) || 1;
      for (let i = 0; i < size; i++) {
        const [plane, at] = isChannelsLast ? [i % planes, i / planes | 0] : [i / (width * height) | 0, i % (width * height)];
        const x = plane % across * (width + 1) + at % width, y = (plane / across | 0) * (height + 1) + (at / width | 0);
        const value = Number(values[i]), pixel = 4 * (y * canvas.width + x);
        sheet.data.set(value > 0 ? above : value < 0 ? below : zero, pixel);
        sheet.data[pixel + 3] = 30 + 225 * (Math.abs(value) / scale) ** 0.7;
      }
      context.putImageData(sheet, 0, 0);
      const range = `from ${+low.toPrecision(3)} to ${+high.toPrecision(3)}`;
      canvas.setAttribute("aria-label", `${name}: ${shape.join(" by ")} values, ${range}`);
    };
  }
  const figures = layers.map((name, n) => figure(name, outputs[n].shape));

  function classify(pixels) {
    input.fill(0).set(pixels ?? []);
    const results = model.run("main", input), chances = [...results.at(-1).slice(0, 10)];
    const best = chances.indexOf(Math.max(...chances)), percent = n => `${Math.round(100 * chances[n])}%`;
    figures.forEach((draw, n) => draw(results[n]));
    all(".lc-share").forEach((share, n) => share.textContent = pixels ? percent(n) : "");
    all(".lc-bar").forEach((bar, n) => {
      bar.style.width = pixels ? percent(n) : 0;
      bar.style.background = n === best ? hues.best : hues.above;
    });
    say(pixels ? `It reads ${best}, and is ${percent(best)} sure.` : "Draw a digit.");
  }

  let strokes = [], pointer = null, isDue = false;
  const ink = slate.getContext("2d"), small = newCanvas(SIDE, SIDE).getContext("2d", {willReadFrequently: true});
  function trace(context, width, place) {
    context.clearRect(0, 0, context.canvas.width, context.canvas.height);
    Object.assign(context, {lineWidth: width, lineCap: "round", lineJoin: "round", strokeStyle: "#fff"});
    context.beginPath();
    for (const points of strokes.map(stroke => stroke.map(place))) {
      context.moveTo(points[0][0] - 0.01, points[0][1]);  // A tap leaves a dot.
      for (const point of points) context.lineTo(...point);
    }
    context.stroke();
  }
  // A training digit fits a box of 20 pixels, and has its centre of mass in the middle.
  function normalised() {
    const spans = [0, 1].map(axis => strokes.flat().map(point => point[axis]))
      .map(values => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))]);
    const zoom = 17.5 / Math.max(...spans.map(([low, high]) => high - low), slate.width / 5);
    const render = shift => {
      trace(small, 2.5, point => spans.map(([low, high], axis) => (point[axis] - (low + high) / 2) * zoom + 14 + shift[axis]));
      const {data} = small.getImageData(0, 0, SIDE, SIDE);
      return Float32Array.from({length: PIXELS}, (_, i) => data[4 * i + 3] / 255);
    };
    const boxed = render([0, 0]), total = weight => boxed.reduce((sum, value, i) => sum + value * weight(i), 0);
    return render([i => i % SIDE, i => i / SIDE | 0].map(at => 14 - total(at) / (total(() => 1) || 1)));
  }
  function extend(event) {
    const {left, top, width} = slate.getBoundingClientRect(), within = x => Math.min(Math.max(x / width, 0), 1) * slate.width;
    strokes.at(-1).push([within(event.clientX - left), within(event.clientY - top)]);
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      if (!strokes.length) return;
      trace(ink, slate.width / 16, point => point);
      classify(normalised());
    });
  }
  slate.onpointerdown = event => {
    if (event.button || pointer !== null) return;
    event.preventDefault();
    slate.setPointerCapture(pointer = event.pointerId);
    status.setAttribute("aria-busy", true);  // A screen reader waits for the stroke's end.
    strokes.push([]);
    extend(event);
  };
  slate.onpointermove = event => { if (event.pointerId === pointer && strokes.length) extend(event); };
  slate.onlostpointercapture = () => {
    pointer = null;
    status.removeAttribute("aria-busy");
  };

  function clear() {
    strokes = [];
    ink.clearRect(0, 0, slate.width, slate.height);
  }
  const hands = samples.length / PIXELS / 10, turns = Array(10).fill(0);
  function pick(digit) {
    const first = (digit * hands + turns[digit]++ % hands) * PIXELS, sample = samples.subarray(first, first + PIXELS);
    const picture = small.createImageData(SIDE, SIDE);
    sample.forEach((value, i) => picture.data.set([255, 255, 255, value], 4 * i));
    small.putImageData(picture, 0, 0);
    clear();
    ink.drawImage(small.canvas, 0, 0, slate.width, slate.height);
    classify(Float32Array.from(sample, value => value / 255));
  }
  find(".lc-clear").onclick = () => { clear(); classify(null); };
  for (const button of all("[data-digit]")) button.onclick = () => pick(+button.dataset.digit);
  root.onkeydown = ({key, ctrlKey, metaKey, altKey}) => {
    if (/^\d$/.test(key) && !(ctrlKey || metaKey || altKey)) pick(+key);
  };
  pick(3);
  root.dataset.state = "ready";
}
