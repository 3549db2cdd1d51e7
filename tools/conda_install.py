"""Install conda-forge packages in a directory. It needs only py-rattler, not motewatch.

python tools/conda_install.py DIRECTORY "nodejs 26.*"
"""

import asyncio
import sys

import rattler


async def install_packages(directory: str, specs: list[str]) -> None:
    """Solve the conda match `specs` for this machine, and install the result in `directory`."""
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=virtual_packages)
    await rattler.install(records, directory, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_packages(sys.argv[1], sys.argv[2:]))
