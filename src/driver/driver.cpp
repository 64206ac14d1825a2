#include "driver/driver.hpp"
