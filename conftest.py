from importlib.util import find_spec

# Doctests import every module, and these need their extra.
collect_ignore = [] if find_spec("lightning") else ["torch_kudio/lightning"]
