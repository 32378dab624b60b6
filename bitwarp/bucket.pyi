from bitwarp.ops.bucket import *  # noqa: F403
