pyopinion_add_module(_text ${CMAKE_CURRENT_LIST_DIR}/module.cpp)
