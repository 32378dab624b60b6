"""Prefix codes, for two formats. Start with `tile`, which draws the units of work, and `format`.

A *stream* is one contiguous string of codewords, in a code that the caller has:

    histogram -> byte_code or codebook    count the symbols, and build their best code
    encode                                measure each tile, place it by `posts`, and pack it by `writer`
    decode                                short codes for bytes, by way of `reader`; or any code, slowly
    decode_long                           long codes for bytes, by way of `cursor` and `lookup`
    index                                 find the segments' ends in a stream that came without them

A *blob* is a whole tensor, with its codes and checksums. docs/blob-format.md defines its terms, such as
plane, stripe, scheme, head and patch, and `blob` says where each part lies. Each direction has a kernel for
stripes and then one for tiles. A launch serves all the tensors in a table of `jobs`.

                   for each stripe    for each tile    a tile goes the quick way or the general one
    compressing    sample             compress         pack_plain or pack_any, which share `staging`
    decompressing  opening            decompress       unpack_plain or unpack_any, which share `unpack`

A thread holds its elements as `runs`. `difference` subtracts a base from those, and `planes` splits them into
bytes, which `writer` codes and `reader` decodes as in a stream. `posts` gives each tile its place, `checksum`
guards it, and `records` completes the blob. If a result's size was only guessed, `spare` clears what is left.
"""
