# Type checkers must see each family as one module, the stub beside this file, however it is imported.
from bitwarp import bucket, clmad, gf2, rabin, sfft, vlc
from bitwarp.ops._status import Status

__version__: str
__all__ = ["Status", "bucket", "clmad", "gf2", "rabin", "sfft", "vlc"]
