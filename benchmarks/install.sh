#!/usr/bin/env bash
# Installs the peers. They pin different versions of transformers, so each has its own environment.
set -euo pipefail
work=${FASTPPL_BENCHMARKS:-$(dirname "$0")/.work}

environment() {
  python3 -m venv "$work/$1"
  "$work/$1/bin/pip" install --quiet torch==2.13.0 "${@:2}"
}

environment torch transformers ctranslate2
environment optimum 'optimum-onnx[onnxruntime]'
environment openvino 'optimum-intel[openvino]'
# The first would report usage; the second is not needed, and must match the build of PyTorch.
"$work/openvino/bin/pip" uninstall --quiet --yes openvino-telemetry torchvision
