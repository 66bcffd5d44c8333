# Turns the headers' plain comments into Doxygen's, so that the headers need no markup.

# What is in namespace detail is private.
/^namespace (heed::)?detail.*\{$/,/^\}  \/\/ namespace (heed::)?detail/s/.*//

# So are protected members and friends.
s/^ protected:/ private:/
s/^( *)friend (.*detail::.*;)$/\1void private_friend();/

# A line of use, which make.py also compiles; and a paragraph of errors.
s|^( */// )Use: (.*)|\1\\code{.cpp} \2 \\endcode|
s|^( */// )Errors: |\1\\par Errors ^^ |
s|\^\^ |\n/// |

# A page of the manual is a link, from build/reference/html.
/\/\/ /s|docs/[a-z]+\.md|<a href="../../../&">&</a>|g

# An indented block is a table of shapes, or a formula.
s|^( *///)   |\1       |

# A comment after a field describes it. One on its own line is for those who read the source.
s|^([^/]*[;,]) +// |\1 ///< |
