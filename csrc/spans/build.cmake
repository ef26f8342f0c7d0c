pyopinion_add_module(_spans csrc/spans/chain.cpp)
