"""Values and arrays to bytes, bytes to files, and back."""

from flockcast.storage.codec import VERSION, Tree, pack, unpack, version_of
from flockcast.storage.compression import compressed, decompressed
from flockcast.storage.files import flush_folder, locked, temporary_folder, write
from flockcast.storage.objects import Stateful, Storable, alike

__all__ = [
    "VERSION",
    "Stateful",
    "Storable",
    "Tree",
    "alike",
    "compressed",
    "decompressed",
    "flush_folder",
    "locked",
    "pack",
    "temporary_folder",
    "unpack",
    "version_of",
    "write",
]
