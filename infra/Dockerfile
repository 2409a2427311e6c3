# From the repository's root: docker build -f infra/Dockerfile -t onceward:0.1.0 .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
# Faust has no wheel for Arm. With no compiler it would be built without its compiled part, and say nothing.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
COPY requirements.lock ./
RUN pip wheel --no-cache-dir --no-deps --require-hashes --requirement requirements.lock --wheel-dir /wheels
COPY . .
# The lock also has the tools for development. With no index, pip takes from it just what the package needs.
RUN python -m venv /opt/onceward \
    && /opt/onceward/bin/pip install --no-cache-dir --no-index --find-links /wheels ".[msk]" \
    && /opt/onceward/bin/python -c "import faust._cython.streams"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --no-log-init --create-home --home-dir /var/lib/onceward onceward
COPY --from=build /opt/onceward /opt/onceward
ENV PATH="/opt/onceward/bin:$PATH"
USER 10001:10001
# So that every command finds the onceward.toml that is mounted here.
WORKDIR /etc/onceward
EXPOSE 8080 9464
ENTRYPOINT ["onceward"]
CMD ["--help"]
