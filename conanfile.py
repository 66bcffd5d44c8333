"""The Conan 2 recipe: conan create . -s compiler.cppstd=20"""

import re
from pathlib import Path

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.files import copy


class Heed(ConanFile):  # type: ignore[misc]
    name = "heed"
    description = "Header-only tensors and attention on Eigen"
    license = "MIT"
    package_type = "header-library"
    settings = "os", "compiler"
    options = {"with_io": [True, False]}  # noqa: RUF012
    default_options = {"with_io": False}  # noqa: RUF012
    exports_sources = "include/*", "cmake/heed-compiled.cmake", "cmake/heed-kernels.cpp", "LICENSE"
    no_copy_source = True
    test_package_folder = "tests/conan/consumer"

    def set_version(self) -> None:
        config = Path(self.recipe_folder, "include/heed/core/config.hpp").read_text()
        self.version = ".".join(re.findall(r"#define HEED_VERSION_\w+ (\d+)", config))

    def requirements(self) -> None:
        self.requires("eigen/[>=3.4.0 <6]")
        if self.options.get_safe("with_io"):  # type: ignore[attr-defined]
            self.requires("nlohmann_json/[>=3.10.0 <4]")

    def validate(self) -> None:
        check_min_cppstd(self, 20)

    def package_id(self) -> None:
        self.info.clear()

    def package(self) -> None:
        for pattern in "include/*", "cmake/*":
            copy(self, pattern, self.source_folder, self.package_folder)
        copy(self, "LICENSE", self.source_folder, Path(self.package_folder, "licenses"))

    def package_info(self) -> None:
        """The targets are those of heed's own CMake package."""
        self.cpp_info.set_property("cmake_target_name", "heed::all")
        self.cpp_info.set_property("cmake_build_modules", ["cmake/heed-compiled.cmake"])
        parts = {"heed": ["eigen::eigen"]}
        if self.options.get_safe("with_io"):  # type: ignore[attr-defined]
            parts["io"] = ["heed", "nlohmann_json::nlohmann_json"]
            parts["models"] = ["io"]
        for name, needs in parts.items():
            part = self.cpp_info.components[name]
            part.set_property("cmake_target_name", f"heed::{name}")
            part.requires, part.libdirs, part.bindirs = needs, [], []
        if self.settings.get_safe("os") in ("Linux", "FreeBSD"):  # type: ignore[attr-defined]
            self.cpp_info.components["heed"].system_libs = ["pthread"]
