"""kudio's exception classes, as members of this package's family."""

from .. import errors


class FeatureError(errors.InputError):
    """`find_delay` or `align` refused its input."""


class DependencyError(errors.DependencyError):
    """The optional `package` is missing or does not load. `extra` is the extra of torch-kudio that installs it."""

    def __init__(self, package: str, extra: str | None = None) -> None:
        super().__init__(package, extra)
        self.package = package
        self.extra = extra

    def __str__(self) -> str:
        target = f'"torch-kudio[{self.extra}]"' if self.extra else self.package
        return f"The {self.package} package is missing or does not load. Install it with: pip install {target}"
