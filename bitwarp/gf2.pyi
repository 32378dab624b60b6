from bitwarp.ops.gf2 import *  # noqa: F403
