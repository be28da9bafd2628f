from graformer_deploy.cli import main

main()
