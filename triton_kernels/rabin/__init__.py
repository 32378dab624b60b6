"""Mark the hits in the flat buffer, then collect each packet's or choose cuts; find equal packets."""
