"""Tries TVM, and prints what it found as JSON. `doctor` runs it apart, because a bad install crashes."""

import json


def main() -> None:
    import numpy as np
    import torch
    import tvm
    from tvm import te
    from tvm.target import codegen

    from course_utils import timing

    x = te.placeholder((64,))
    function = te.create_prim_func([x, te.compute((64,), lambda i: x[i] * 2)])
    # The wrong apache-tvm-ffi crashes here.
    function = tvm.ir.load_json(tvm.ir.save_json(function))
    values = np.arange(64, dtype="float32")
    result = torch.from_dlpack(timing.compiled(function, values)())
    np.testing.assert_array_equal(result.numpy(), values * 2)

    target = timing.host_target()
    notable = ["avx2", "fma", "avx512f", "avx512vnni", "avxvnni", "neon", "dotprod", "i8mm", "sve"]
    present = {str(feature) for feature in codegen.llvm_get_cpu_features(target)}
    facts = {
        "llvm": codegen.llvm_version_major(),
        "cpu": str(target.attrs["mcpu"]),
        "features": [feature for feature in notable if feature in present],
    }
    print(json.dumps(facts))


if __name__ == "__main__":
    main()
