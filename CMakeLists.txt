# For colcon. pip uses pyproject.toml, which also installs the trainer.
cmake_minimum_required(VERSION 3.16)
project(casl NONE)
find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)

ament_python_install_package(casl_runtime)
ament_python_install_package(casl_ros PACKAGE_DIR ros_nodes/casl_ros)
install(DIRECTORY launch DESTINATION share/casl)
install(PROGRAMS ros_nodes/package/node DESTINATION lib/casl)
install(PROGRAMS ros_nodes/package/command DESTINATION bin RENAME casl)
ament_package()
