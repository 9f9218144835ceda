"""The program that compiles the kernels for one target. `library.py` starts it.

It writes a line of JSON to stdout, which names each kernel's parameters, and then an object file.
"""

import json
import pkgutil
import sys
from typing import Any

from llvmlite import binding
from numba import config

from .bridge.entry_points import SHARED_ENTRY_POINTS, c_function, kernel_entry_point, parameter_names
from .operators import OPERATORS

_C_LIBRARY = {"memcpy", "memmove", "memset"}


def _link(entry_points: dict[str, Any]) -> binding.ModuleRef:
    """Returns one LLVM module that exports only the entry points, each as `fastppl_NAME`."""
    module = binding.parse_assembly("")
    for name, entry_point in entry_points.items():
        compiled = c_function(entry_point)
        part = binding.parse_assembly(compiled.inspect_llvm())
        for function in part.functions:
            if function.name == compiled.native_name:
                function.name = f"fastppl_{name}"
            elif not function.is_declaration:
                function.linkage = "internal"
        module.triple = part.triple
        module.data_layout = part.data_layout
        module.link_in(part)
    return module


def _object_file(module: binding.ModuleRef) -> bytes:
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
    unresolved = sorted(name for name in declared - _C_LIBRARY if not name.startswith("llvm."))
    if unresolved:
        raise SystemExit(f"A kernel may raise or allocate, since it calls {', '.join(unresolved)}.")
    return bytes(machine.emit_object(module))


def _main() -> None:
    entry_points = {}
    parameters = {}
    for name, operator in OPERATORS.items():
        kernel = pkgutil.resolve_name(f"{__package__}.source.{operator.kernel}")
        entry_points[name] = kernel_entry_point(kernel)
        parameters[name] = parameter_names(kernel)
    object_file = _object_file(_link(entry_points | SHARED_ENTRY_POINTS))
    sys.stdout.buffer.write(json.dumps(parameters).encode() + b"\n" + object_file)


if __name__ == "__main__":
    _main()
