# A tag such as v0.1.0 publishes the image for two architectures, the chart, and install.yaml.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  full-tests:
    uses: ./.github/workflows/full.yaml

  names:
    runs-on: ubuntu-24.04
    outputs:
      registry: ${{ steps.names.outputs.registry }}
      version: ${{ steps.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - id: names
        name: Check that the tag is the version in Cargo.toml
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  image:
    needs: [test, full-tests, names]
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.registry }}/training-operator:${{ needs.names.outputs.version }}-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: docker build --tag "$IMAGE" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - run: docker run --rm "$IMAGE" --help
      - run: docker push "$IMAGE"

  publish:
    needs: [names, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ needs.names.outputs.registry }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: .ci/package "$REGISTRY/training-operator" "$VERSION"
      - name: Join the architectures under one tag
        run: |
          image=$REGISTRY/training-operator:$VERSION
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Publish the chart
        run: |
          helm=$(e2e/run python -m harness tool helm)
          "$helm" push "dist/training-operator-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/install.yaml dist/*.tgz
