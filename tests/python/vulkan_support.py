"""Runs programs under Vulkan's validation layer."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from warpsmith import _engine

ROOT = Path(__file__).resolve().parents[2]
VALIDATED = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    "VK_LOADER_DEBUG": "layer",
}


def _has_vulkan():
    try:
        return bool(_engine.describe_vulkan_devices())
    except _engine.Undecided:
        return False


# tools/setup installs a driver wherever it can install anything.
needs_vulkan = pytest.mark.skipif(not Path("/etc/debian_version").exists() and not _has_vulkan(), reason="needs Vulkan")


def validated(*command, status=0, **environment):
    """Its output and its errors. The layer must have been there, and silent."""
    environment = os.environ | VALIDATED | environment
    ran = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=False)
    assert ran.returncode == status, ran.stdout + ran.stderr[-3000:]
    assert re.search("Insert.* layer.*VK_LAYER_KHRONOS_validation", ran.stderr)
    assert not re.search("Validation (Error|Warning)|VUID-|SYNC-", ran.stdout + ran.stderr), ran.stdout
    return ran.stdout, ran.stderr
