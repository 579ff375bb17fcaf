# Asks which libraries and functions there are, by linking test programs and running one.
cmake_minimum_required(VERSION 3.18)
project(asking C)
find_package(MPI REQUIRED)
find_package(OpenMP REQUIRED)

include(CheckFunctionExists)
check_function_exists(MPI_Init MPI_IN_LIBC)
set(CMAKE_REQUIRED_LIBRARIES MPI::MPI_C)
check_function_exists(MPI_Send HAS_SEND)
check_function_exists(MPI_Send_c HAS_SEND_C)

include(CheckCSourceRuns)
check_c_source_runs("
    #include <mpi.h>
    int MPI_Send_c() __attribute__((weak));
    int main(void) { int version, minor; MPI_Get_version(&version, &minor); return !MPI_Send_c; }"
    FINDS_SEND_C_WHEN_RUN)
message(STATUS "MPI ${MPI_C_VERSION}: in libc '${MPI_IN_LIBC}', MPI_Send '${HAS_SEND}', "
               "MPI_Send_c '${HAS_SEND_C}', when run '${FINDS_SEND_C_WHEN_RUN}'")
