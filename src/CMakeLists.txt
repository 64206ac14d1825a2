verbsmith_layer(support support)
verbsmith_layer(rules rules)
verbsmith_layer(schema schema)
verbsmith_layer(soft soft)
# GCC inlines a function of any size into its only caller. In a batch, the data path's functions have several.
# Packing their small fields into vectors takes more instructions than it saves.
target_compile_options(verbsmith_soft PRIVATE "$<$<CXX_COMPILER_ID:GNU>:--param=max-inline-insns-single=300;-fno-tree-slp-vectorize>")
verbsmith_layer(driver driver)
verbsmith_layer(cluster cluster)
# Nothing there is hot, and its JSON library is slow to optimise.
target_compile_options(verbsmith_cluster PRIVATE -O0)
set_target_properties(verbsmith_cluster PROPERTIES CXX_VISIBILITY_PRESET default)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS verbs/*.cpp cm/*.cpp mlx5/*.cpp efa/*.cpp print/*.cpp)
add_library(verbsmith ${library_sources}
  $<TARGET_OBJECTS:verbsmith_support>
  $<TARGET_OBJECTS:verbsmith_rules>
  $<TARGET_OBJECTS:verbsmith_schema>
  $<TARGET_OBJECTS:verbsmith_soft>
  $<TARGET_OBJECTS:verbsmith_driver>
  $<TARGET_OBJECTS:verbsmith_cluster>)
verbsmith_unity_build(verbsmith)
add_library(verbsmith::verbsmith ALIAS verbsmith)
target_compile_features(verbsmith PUBLIC cxx_std_20)
target_include_directories(verbsmith PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(verbsmith SYSTEM PUBLIC $<BUILD_INTERFACE:${RDMA_CORE_INCLUDE_DIR}>)
target_link_libraries(verbsmith PRIVATE $<BUILD_INTERFACE:verbsmith_settings> Threads::Threads ${CMAKE_DL_LIBS})

if(VERBSMITH_BUILD_COMMAND)
  verbsmith_layer(check check)
  target_link_libraries(verbsmith_check PRIVATE verbsmith)
  # Only the comparing of bytes repays the time that optimising takes.
  target_compile_options(verbsmith_check PRIVATE -O0)
  set_source_files_properties(check/exchange.cpp PROPERTIES COMPILE_OPTIONS -O2)
  verbsmith_layer(card card)
  add_subdirectory(preload)
  add_subdirectory(cli)
endif()
