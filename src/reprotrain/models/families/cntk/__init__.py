"""The model families of CNTK's examples."""
