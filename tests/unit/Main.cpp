#include "tests/unit/Catch.h"

int main(int argc, char **argv) { return Catch::Session().run(argc, argv); }
