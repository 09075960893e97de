// Runs a model that course_utils.web exported: TVM's calling convention, its few services, and libm.
// It is a classic script, and its data come in scripts too, because a page on disk may fetch nothing else.
globalThis.Loopcraft = (() => {
  "use strict";
  const ARRAYS = {
    bool: Uint8Array, int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
    uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
    float16: Uint16Array, float32: Float32Array, float64: Float64Array,
  };
  const TYPE_CODES = {i: 0, u: 1, f: 2, b: 6};  // DLPack's, by the first letter.
  const DLTENSOR_POINTER = 7, CPU = 1, PAGE = 65536;

  const toEven = x => Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x);
  function fromHalf(bits) {
    const power = bits >> 10 & 31, rest = bits & 1023;
    const size = power === 31 ? (rest ? NaN : Infinity) : power ? (1024 + rest) * 2 ** (power - 25) : rest * 2 ** -24;
    return bits & 0x8000 ? -size : size;
  }
  function toHalf(x) {
    if (Number.isNaN(x)) return 0x7e00;
    const size = Math.abs(x), power = Math.max(Math.floor(Math.log2(size)), -14);
    const bits = size >= 65520 ? 0x7c00 : (power + 14 << 10) + toEven(size * 2 ** (10 - power));
    return x < 0 || Object.is(x, -0) ? bits | 0x8000 : bits;
  }
  const copysign = (x, y) => y < 0 || Object.is(y, -0) ? -Math.abs(x) : Math.abs(x);
  function erf(x) {
    if (Math.abs(x) > 6) return Math.sign(x);
    let term = x, sum = x;  // A series whose terms all have one sign, so that nothing cancels.
    for (let n = 3; Math.abs(term) > 1e-17 * Math.abs(sum); n += 2) sum += term *= 2 * x * x / n;
    return 2 / Math.sqrt(Math.PI) * Math.exp(-x * x) * sum;
  }
  const nextafter = (Floats, Integers, one) => (x, y) => {
    if (x === y || Number.isNaN(x) || Number.isNaN(y)) return x === y ? y : NaN;
    const value = Floats.of(x || copysign(0, y));
    new Integers(value.buffer)[0] += !x || (y > x) === (x > 0) ? one : -one;
    return value[0];
  };
  // Where C and JavaScript differ. All else is Math's function of the same name.
  const MATH = {
    copysign, erf,
    exp2: x => 2 ** x,
    exp10: x => 10 ** x,
    fma: (x, y, z) => x * y + z,
    fmax: (x, y) => x > y || Number.isNaN(y) ? x : y,
    fmin: (x, y) => x < y || Number.isNaN(y) ? x : y,
    fmod: (x, y) => x % y,
    ldexp: (x, n) => x * 2 ** (n >> 1) * 2 ** (n - (n >> 1)),
    nextafter: nextafter(Float64Array, BigInt64Array, 1n),
    nextafterf: nextafter(Float32Array, Int32Array, 1),
    pow: (x, y) => x === 1 || (x === -1 && Math.abs(y) === Infinity) ? 1 : x ** y,
    round: x => copysign(Math.round(Math.abs(x)), x),
    __extendhfsf2: fromHalf, __truncsfhf2: toHalf, __truncdfhf2: toHalf,
  };
  const math = name => MATH[name] ?? Math[name] ?? MATH[name.slice(0, -1)] ?? Math[name.slice(0, -1)];

  function decode(text) {
    if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
    const letters = atob(text), bytes = new Uint8Array(letters.length);
    for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
    return bytes;
  }

  // Gives the value in a file that web.data_script wrote.
  function data(address) {
    return new Promise((resolve, reject) => {
      const script = Object.assign(document.createElement("script"), {src: address});
      script.onload = script.onerror = () => {
        script.remove();
        if (script.loopcraft !== undefined) resolve(script.loopcraft);
        else reject(Error(`The file ${String(address).split("?")[0].split("/").pop()} is missing or damaged.`));
        delete script.loopcraft;
      };
      document.head.append(script);
    });
  }

  // `source` is the address of model.js, or its value with the weights as `chunks`.
  async function load(source, {onProgress = () => {}} = {}) {
    if (typeof WebAssembly === "undefined") throw Error("This browser has WebAssembly turned off.");
    const plan = typeof source === "string" ? await data(source) : source;
    const build = plan.builds.find(({code}) => WebAssembly.validate(decode(code)));
    if (!build) throw Error("This browser lacks WebAssembly's vector instructions. Try a newer one.");
    const machine = await start(decode(build.code));
    const base = machine.allocate(plan.size), count = (plan.chunks ?? plan.files).length;
    const chunk = n => {
      if (plan.chunks) return plan.chunks[n];
      const home = new URL(source, document.baseURI);
      return data(new URL(plan.files[n] + home.search, home).href);
    };
    let next = 0, done = 0;
    if (count) onProgress(0, plan.stored);
    await Promise.all([0, 1, 2].map(async () => {  // A few at a time hide the wait, and bound the memory.
      for (let n; (n = next++) < count;) {
        const bytes = decode(await chunk(n));
        if (next === Infinity) return;
        machine.bytes().set(bytes, base + n * plan.chunk);
        onProgress(done += bytes.length, plan.stored);
      }
    })).catch(error => { next = Infinity; throw error; });
    return {...modelOf(plan, machine, base), relaxed: build.relaxed, about: plan.about};
  }

  async function start(code) {
    let exports, top, threads;
    const bytes = () => new Uint8Array(exports.memory.buffer), view = () => new DataView(exports.memory.buffer);
    const text = at => new TextDecoder().decode(bytes().slice(at, bytes().indexOf(0, at)));
    let room = 0;
    function allocate(size) {
      const at = Math.ceil(top / 64) * 64;
      if (at + size > room) {
        try {
          if (at + size >= 2 ** 31) throw Error();
          exports.memory.grow(Math.max(0, Math.ceil((at + size - exports.memory.buffer.byteLength) / PAGE)));
        } catch {
          throw Error(`The model needs ${Math.ceil((at + size) / 2 ** 20)} MB of memory, which this browser refuses.`);
        }
        room = exports.memory.buffer.byteLength;
      }
      top = at + size;
      return at;
    }
    function words(values) {
      const at = allocate(4 * values.length);
      new Int32Array(exports.memory.buffer, at, values.length).set(values);
      return at;
    }
    const move = (to, from, size) => (bytes().copyWithin(to, from, from + size), to);
    const services = {
      TVMBackendAllocWorkspace: (_device, _id, size) => allocate(Number(size)),
      TVMBackendFreeWorkspace: (_device, _id, at) => (top = at, 0),  // Kernels free in reverse order.
      TVMBackendParallelLaunch: (task, closure) => exports.__indirect_function_table.get(task)(0, threads, closure),
      TVMBackendParallelBarrier: () => 0,
      TVMFFIEnvModRegisterSystemLibSymbol: () => 0,
      TVMFFIErrorSetRaisedFromCStr(_kind, message) { throw Error(text(message)); },
      TVMFFIErrorSetRaisedFromCStrParts(_kind, parts, count) {
        throw Error(Array.from({length: count}, (_, n) => text(view().getInt32(parts + 4 * n, true))).join(""));
      },
      memcpy: move, memmove: move,
      memset: (to, value, size) => (bytes().fill(value, to, to + size), to),
      __multi3(to, ...halves) {
        const [a, b, c, d] = halves.map(half => BigInt.asUintN(64, half)), product = (b << 64n | a) * (d << 64n | c);
        view().setBigUint64(to, product, true);
        view().setBigUint64(to + 8, product >> 64n, true);
      },
    };
    const module = await WebAssembly.compile(code);
    const wanted = WebAssembly.Module.imports(module).map(({name}) => [name, services[name] ?? math(name)]);
    ({exports} = await WebAssembly.instantiate(module, {env: Object.fromEntries(wanted)}));
    top = exports.__heap_base.value;
    threads = words([0, 1]);  // No barrier, and one task.
    // A kernel that fails gives back neither its workspace nor its stack.
    const stack = exports.__stack_pointer, empty = stack.value;
    function call(calls, result) {
      const before = top;
      try {
        for (const [kernel, at, count] of calls) if (kernel(0, at, count, result)) throw Error("A kernel failed.");
      } catch (error) {
        top = before;
        stack.value = empty;
        throw error;
      }
    }
    return {exports, bytes, allocate, words, call};
  }

  function modelOf(plan, {exports, words, call}, base) {
    const tensors = plan.tensors.map(([offset, dtype, shape]) => {
      const strides = shape.map((_, axis) => shape.slice(axis + 1).reduce((a, b) => a * b, 1));
      const sizes = words([...shape, ...strides].flatMap(size => [size, 0]));
      const type = TYPE_CODES[dtype[0]] | 8 * ARRAYS[dtype].BYTES_PER_ELEMENT << 8 | 1 << 16;
      const handle = words([base + offset, CPU, 0, shape.length, type, sizes, sizes + 8 * shape.length, 0, 0, 0]);
      const length = shape.reduce((a, b) => a * b, 1);
      // Memory may grow, which empties every view of it, so none is kept.
      return {handle, dtype, shape, length, view: () => new ARRAYS[dtype](exports.memory.buffer, base + offset, length)};
    });
    const each = (tree, f) => Array.isArray(tree) ? tree.map(branch => each(branch, f)) : f(tensors[tree]);
    const described = ({shape, dtype}) => ({shape, dtype});
    const result = words([0, 0, 0, 0]), functions = Object.create(null), entries = new Map();
    for (const [name, {inputs, required, calls, output}] of Object.entries(plan.functions)) {
      const listed = inputs.map(([label, n]) => ({name: label, ...described(tensors[n])}));
      functions[name] = {inputs: listed, required, output: each(output, described)};
      entries.set(name, calls.map(([kernel, numbers]) => {
        const values = numbers.flatMap(n => [DLTENSOR_POINTER, 0, tensors[n].handle, 0]);
        return [exports[`__tvm_ffi_${kernel}`], words(values), numbers.length];
      }));
    }
    function write(tensor, label, values) {
      if (values?.length !== tensor.length || typeof values === "string") {
        throw Error(`${label} takes a flat array of ${tensor.length} numbers, not ${values?.length ?? values}.`);
      }
      const convert = tensor.dtype === "float16" ? toHalf : tensor.dtype.endsWith("int64") ? BigInt : null;
      tensor.view().set(convert ? Array.from(values, convert) : values);
    }
    const read = ({dtype, view}) => dtype === "float16" ? Float32Array.from(view(), fromHalf) : view().slice();
    function bind(name, ...arrays) {
      const calls = entries.get(name);
      if (!calls) throw Error(`There is no function ${name}. Choose from: ${[...entries.keys()].join(", ")}.`);
      const {inputs, required} = plan.functions[name];
      if (arrays.length < required || arrays.length > inputs.length) {
        throw Error(`${name} takes ${required} input${required === 1 ? "" : "s"}, and got ${arrays.length}.`);
      }
      inputs.forEach(([label, n], i) => {
        if (i < arrays.length) write(tensors[n], label, arrays[i]);
        else tensors[n].view().fill(tensors[n].dtype.endsWith("int64") ? 0n : 0);
      });
      return () => call(calls, result);
    }
    function run(name, ...arrays) {
      bind(name, ...arrays)();
      return each(plan.functions[name].output, read);
    }
    // Like `run`, but it pauses after each kernel, so that a long run need not freeze the page.
    function* steps(name, ...arrays) {
      bind(name, ...arrays);
      for (const one of entries.get(name)) yield call([one], result);
      return each(plan.functions[name].output, read);
    }
    return {functions, bind, run, steps};
  }

  return {data, decode, load};
})();
