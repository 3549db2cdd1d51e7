"""The HTML templates of this package, which escape every value."""

import jinja2


def render_template(name: str, **values: object) -> str:
    """Fill the template `name`, and replace the surrogates that file names may contain."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("motewatch.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name).render(values).encode(errors="replace").decode()
