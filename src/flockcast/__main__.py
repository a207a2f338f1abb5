from flockcast.cli import main

raise SystemExit(main())
