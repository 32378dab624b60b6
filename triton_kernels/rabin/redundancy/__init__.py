"""The encoder and the decoder of redundant traffic. docs/wire-format.md specifies what passes between them.

    encode   scan -> anchors -> leads -> matches -> tally -> place | write -> remember and seal
    decode   measure and sum -> place | unpack what is at hand -> the rest -> follow chains -> remember

The verdict and the result's size are known at the bar, where a call may sync. Its kernels share a status in
their `notes`. Those that would trust the offsets or the wire do nothing once it is set, and only the last one
changes an end. So a refused batch leaves no trace, and a call that is cut short has either counted its batch
or not.
"""
