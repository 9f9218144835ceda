"""The names that fastppl gives to what it caches. It removes nothing that has another name."""

import re

BUNDLES = "bundles"  # This folder of the cache holds them.
MANIFEST = "fastppl.json"
SOURCE = "source.txt"  # This file of a cached bundle names the model in full, which the manifest does not.

# These follow `ExportJob.cache_name` and `received_bundle`.
_EXPORTED = r"[0-9a-f]{32}(-\w+)+-v\d+(-fused\d+)?"
_BUNDLE = rf"{_EXPORTED}(-r\d+-[0-9a-f]{{8}})?|received-[0-9a-f]{{32}}"
BUNDLE_NAME = re.compile(_BUNDLE)
FIRST_RULES_INT8_NAME = re.compile(rf"(?=.*-int8-){_EXPORTED}")
# A folder has such a name while it is being written or removed.
PARTIAL_NAME = re.compile(rf"({_BUNDLE})(\.[0-9a-f]{{8}})?\.partial")
LOCK_NAME = re.compile(rf"({_BUNDLE})\.lock")

# Each of these folders gains a file of a few bytes for every model.
NOTE_NAMES = {
    "digests": re.compile(r"[0-9a-f]{64}"),
    "faster-graph": re.compile(r"[0-9a-f]{32}"),
    "tested": BUNDLE_NAME,
}
