"""What is on this machine's disk. Files are read, and never loaded or imported.

surroundings   where to look: an environment, an interpreter and a root folder
variables      changes to the loader's variables
places         the usual homes of libraries, in order
names          what a library's file name says, on any system
copies         every file of one library
search         why each copy did not serve
catalog        libraries, and the packages that provide them
distributions  Python packages: their files and their requirements
owners         which package put a file there
builds         the CUDA that each framework was built for, from the rows of `frameworks`
commands       runs a program that should answer quickly
compilers      nvcc and its host compiler, which are run
"""
