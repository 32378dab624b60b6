"""Fingerprints of packets: mark the hits in the flat buffer, count each packet's, then emit them."""
