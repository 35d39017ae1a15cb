from tritongemm.cli import main

main()
