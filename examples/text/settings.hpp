#pragma once

#include <heed/io/settings.hpp>
#include <iostream>

namespace text {

using heed::detail::Json;
using heed::detail::Settings;

/// Names on standard error each member that nothing has asked for. They are not refused, because the libraries that
/// these files are made for pass over a key that they do not know, and many real files have one.
inline void warn_of_unknown(const Settings& file) {
  const std::string names = file.unknown();
  if (!names.empty()) std::cerr << "Ignoring unknown settings in " << file.file() << ": " << names << '\n';
}

}  // namespace text
