"""Values and arrays to bytes, bytes to files, and back."""

from flockcast.storage.codec import VERSION, Tree, pack, unpack, version_of
from flockcast.storage.files import flush_folder, locked, write
from flockcast.storage.objects import Stateful, Storable, alike

__all__ = [
    "VERSION",
    "Stateful",
    "Storable",
    "Tree",
    "alike",
    "flush_folder",
    "locked",
    "pack",
    "unpack",
    "version_of",
    "write",
]
