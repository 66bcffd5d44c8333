"""Packages the system's Eigen or nlohmann/json under Conan Center's names, so that the test needs no remote."""

from pathlib import Path

from conan import ConanFile
from conan.tools.files import copy


class Local(ConanFile):
    package_type = "header-library"

    def package(self):
        source, target = ("eigen3", "") if self.name == "eigen" else ("nlohmann", "nlohmann")
        copy(self, "*", Path("/usr/include", source), Path(self.package_folder, "include", target))
