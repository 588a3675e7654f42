cmake_minimum_required(VERSION 3.16)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(firmware C)

set(MODELS "${CMAKE_SOURCE_DIR}/lib" CACHE PATH "The --out of hardwire build")
include("${MODELS}/keyword.cmake")
include("${MODELS}/level.cmake")

set(core -mcpu=cortex-m4 -mfloat-abi=hard)
add_executable(firmware main.c board.c)
target_compile_options(firmware PRIVATE ${core} -Os -ffreestanding -Wall -Wextra -Werror)
target_link_directories(firmware PRIVATE ../link/arm)
target_link_options(firmware PRIVATE
    ${core} -nostdlib -T "${CMAKE_SOURCE_DIR}/board.ld" -Wl,--gc-sections,--fatal-warnings)
target_link_libraries(firmware PRIVATE hardwire::keyword hardwire::level)
