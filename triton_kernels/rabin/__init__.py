"""Fingerprints and what is built on them.

A window of bytes is a *hit* if its fingerprint has the bits of a mask clear. One scan marks all the hits of a
flat buffer in a `bitmap`. That is `scan`, which rolls a `spec`'s fingerprint by `barrett` or by `tables`;
or `gear`, for Xet's hash. Three jobs start from the bitmap:

    collect      each packet's fingerprints
    cuts         the ends of content-defined chunks, with the help of `walking` and `columns`
    redundancy   references in place of the bytes that a link has carried before

The rest needs no scan:

    packets      checks the offsets that a caller gives
    duplicates   finds equal packets
    blake3       gives each range a digest
    index        numbers the digests
    xet          joins chunks' digests into a file's hash
"""
