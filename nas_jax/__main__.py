from nas_jax.cli import main

raise SystemExit(main())
