"""Page a KV cache out to host memory, compressed, and fetch some of its pages back.

    python examples/page_cache.py

The GPU writes the blobs into pinned memory and reads them from there, with no copy between. Without a GPU the
plain-Python reference runs, so give it few pages.
"""

import argparse
import sys

import torch

from bitwarp import Status, vlc

TOKENS, HEADS, HEAD_SIZE = 16, 8, 128  # a page is 32 KiB of bfloat16


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    on_gpu = torch.cuda.is_available()
    parser.add_argument("--layers", type=int, default=32 if on_gpu else 2)
    parser.add_argument("--pages", type=int, default=512 if on_gpu else 8, help="in each layer")
    args, device = parser.parse_args(), "cuda" if on_gpu else "cpu"
    if args.layers < 1 or args.pages < 1:
        parser.error("--layers and --pages must be at least 1")

    # For each layer, keys and values by page. The last quarter of the pages isn't in use yet.
    cache = torch.randn(
        args.layers, 2, args.pages, TOKENS, HEADS, HEAD_SIZE, dtype=torch.bfloat16, device=device
    )
    cache[:, :, args.pages - args.pages // 4 :] = 0
    tables, original = list(cache.flatten(0, 1)), cache.clone()

    blobs = [torch.empty(vlc.compress_bound(each), dtype=torch.uint8, pin_memory=on_gpu) for each in tables]
    if status := Status(int(vlc.compress_into(blobs, tables))):  # reading it waits for the GPU
        sys.exit(f"Paging out failed: {status!r}")
    moved = sum(int(vlc.compressed_size(blob)) for blob in blobs)
    print(f"Paged out {cache.nbytes:,} bytes as {moved:,} ({moved / cache.nbytes:.1%}).")
    cache.zero_()

    # A sequence's pages lie anywhere in the blobs. They come back side by side, at the start of each table.
    pages = torch.randperm(args.pages, device=device)[: max(1, args.pages // 8)]
    if status := Status(int(vlc.decompress_into([each[: len(pages)] for each in tables], blobs, rows=pages))):
        sys.exit(f"Fetching failed: {status!r}")
    if not torch.equal(cache[:, :, : len(pages)], original[:, :, pages]):
        sys.exit("The pages changed.")
    print(f"Fetched {len(pages)} of each table's {args.pages} pages, and every bit came back.")


if __name__ == "__main__":
    main()
