# Fails if a file in a folder has an #include that matches the pattern.
function(forbid folder pattern fault)
  file(GLOB files ${ROOT}/${folder}/*)
  if(NOT files)
    message(SEND_ERROR "${ROOT}/${folder} has no files")
  endif()
  foreach(file IN LISTS files)
    file(STRINGS ${file} found REGEX "#include .(${pattern})")
    if(found)
      message(SEND_ERROR "${file} ${fault}: ${found}")
    endif()
  endforeach()
endfunction()

# Each floor includes only those below it.
set(floors core simd options problem kernels/gemm kernels/rows kernels/attention engine reference ops cache attention
  autograd nn train)
set(above ${floors} io models mpi bench)
foreach(floor IN LISTS floors)
  list(REMOVE_ITEM above ${floor})
  list(JOIN above "|" names)
  forbid(${floor} "heed/(${names})[/.]|nlohmann" "reaches above its floor")
endforeach()

forbid(io "heed/models/" "knows a model family")
forbid(ops "heed/kernels/" "reaches the kernels other than through the engine")

# The reference tests the kernels, so it may use none of them.
forbid(reference "heed/(simd/|kernels/|engine/|problem/visibility)" "shares code with the kernels")
