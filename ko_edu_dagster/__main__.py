from ko_edu_dagster.cli.main import main

if __name__ == "__main__":
    main()
