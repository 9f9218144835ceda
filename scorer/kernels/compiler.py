"""Compiles the kernels for one target, and writes them to stdout as a zip archive.

It holds `kernels.o`, the machine code, and `parameters.json`, which names each kernel's parameters.
"""

import io
import json
import sys
import zipfile

from llvmlite import binding
from numba import config

from .bridge.entry_points import kernel_entry, other_entries, parameter_types
from .source.attention import attention
from .source.head import log_softmax, logit_sums
from .source.linear import activated_linear, linear
from .source.normalize import normalize
from .source.quantize import quantize, rotate

KERNELS = normalize, quantize, rotate, linear, activated_linear, attention, logit_sums, log_softmax

_C_LIBRARY = {"memcpy", "memmove", "memset"}


def machine_code() -> bytes:
    """Returns an object file in which each entry point is named `fastppl_NAME`."""
    entries = {kernel.__name__: kernel_entry(kernel) for kernel in KERNELS} | other_entries()
    module = binding.parse_assembly("")
    for name, entry in entries.items():
        part = binding.parse_assembly(entry.inspect_llvm())
        for function in part.functions:
            if function.name == entry.native_name:
                function.name = f"fastppl_{name}"
            elif not function.is_declaration:
                function.linkage = "internal"
        module.triple = part.triple
        module.data_layout = part.data_layout
        module.link_in(part)

    machine = binding.Target.from_triple(module.triple).create_target_machine(
        cpu=config.CPU_NAME, features=config.CPU_FEATURES, opt=3, jit=True
    )
    # With the whole program in view, LLVM sees that no function fails, and drops the code that reports it.
    passes = binding.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    declared = {function.name for function in module.functions if function.is_declaration}
    if outside := {name for name in declared - _C_LIBRARY if not name.startswith("llvm.")}:
        raise SystemExit(f"A kernel may raise or allocate, since it calls {', '.join(sorted(outside))}.")
    return bytes(machine.emit_object(module))


def main() -> None:
    parameters = {kernel.__name__: list(parameter_types(kernel)) for kernel in KERNELS}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("kernels.o", machine_code())
        archive.writestr("parameters.json", json.dumps(parameters))
    sys.stdout.buffer.write(content.getvalue())


if __name__ == "__main__":
    main()
