"""Binary fields. An element of GF(2^n) is a polynomial of degree below n, held in an int."""
