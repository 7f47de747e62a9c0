"""The parts of XLA's `xla/ffi/api/c_api.h` that the handler reads, under their names there.

A test compiles the header that jaxlib ships, and compares every offset.
"""

import ctypes
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any

METADATA_EXTENSION = 1  # XLA_FFI_Extension_Metadata
INVALID_ARGUMENT = 3  # XLA_FFI_Error_Code_INVALID_ARGUMENT


def _struct(name: str, **fields: Any) -> Any:
    return type(f"XLA_FFI_{name}", (ctypes.Structure,), {"_fields_": list(fields.items())})


def _extensible(name: str, **fields: Any) -> Any:
    return _struct(name, struct_size=c_size_t, extension_start=c_void_p, **fields)


ExtensionBase = _struct("InternalExtension", struct_size=c_size_t, type=c_int, next=c_void_p)
MetadataExtension = _struct("Metadata_Extension", extension_base=ExtensionBase, metadata=c_void_p)
ApiVersion = _extensible("Api_Version", major_version=c_int, minor_version=c_int)
Metadata = _struct("Metadata", struct_size=c_size_t, api_version=ApiVersion, traits=c_int)
Api = _extensible("Api", api_version=ApiVersion, internal_api=c_void_p, XLA_FFI_Error_Create=c_void_p)
ErrorCreateArgs = _extensible("Error_Create_Args", message=c_void_p, errc=c_int)
Buffer = _extensible("Buffer", dtype=c_int, data=c_void_p, rank=c_int64, dims=c_void_p)
Array = _struct("Array", dtype=c_int, size=c_size_t, data=c_void_p)
Args = _extensible("Args", size=c_int64, types=c_void_p, args=c_void_p)
Rets = _extensible("Rets", size=c_int64, types=c_void_p, rets=c_void_p)
Attrs = _extensible("Attrs", size=c_int64, types=c_void_p, names=c_void_p, attrs=c_void_p)
CallFrame = _extensible("CallFrame", api=c_void_p, ctx=c_void_p, stage=c_int, args=Args, rets=Rets, attrs=Attrs)
