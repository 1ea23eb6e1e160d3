"""kudio's exception classes, as members of this package's family."""

from .. import errors


class FeatureError(errors.InputError):
    """`find_delay` or `align` has refused its input. It is also a `ValueError`.

    Example:
        >>> import torch_kudio as tk
        >>> try:
        ...     tk.compat.find_delay([1.0, 0.5], [], 16000)
        ... except tk.compat.FeatureError as error:
        ...     print(error)
        ref has 2 samples and deg has 0; neither may be empty.
    """


class DependencyError(errors.DependencyError):
    """An optional package is missing or does not load. It is also an `ImportError`.

    Args:
        package: The package's name, which the attribute `package` keeps.
        extra: The extra of torch-kudio that installs it, which the attribute `extra` keeps.

    Example:
        >>> import torch_kudio as tk
        >>> print(tk.compat.DependencyError("pesq", extra="pesq"))
        The pesq package is missing or does not load. Install it with: pip install "torch-kudio[pesq]"
    """

    def __init__(self, package: str, extra: str | None = None) -> None:
        super().__init__(package, extra)
        self.package = package
        self.extra = extra

    def __str__(self) -> str:
        target = f'"torch-kudio[{self.extra}]"' if self.extra else self.package
        return f"The {self.package} package is missing or does not load. Install it with: pip install {target}"
