# Build from the repository's root:
#   docker build -f deploy/Dockerfile --target aggregator -t rarefed-aggregator .
#   docker build -f deploy/Dockerfile --target node -t rarefed-node .
ARG BASE=python:3.15-slim

# Empty, unless a build with no network supplies it: --build-context wheels=DIR --build-arg PIP_NO_INDEX=1
FROM scratch AS wheels

FROM ${BASE} AS environment
ARG PIP_NO_INDEX=0
ENV PIP_NO_INDEX=${PIP_NO_INDEX} PIP_FIND_LINKS=/wheels PIP_NO_CACHE_DIR=1 PATH=/opt/rarefed/bin:$PATH
WORKDIR /source
COPY constraints.txt deploy/requirements ./
RUN --mount=type=bind,from=wheels,target=/wheels \
    python3 -m venv /opt/rarefed && pip install -c constraints.txt -r both.txt

FROM environment AS package
COPY . .
RUN --mount=type=bind,from=wheels,target=/wheels \
    pip wheel --no-deps --wheel-dir /dist . && pip install --no-deps --prefix /package /dist/*.whl

FROM environment AS aggregator-environment
RUN --mount=type=bind,from=wheels,target=/wheels pip install -c constraints.txt -r aggregator.txt

FROM environment AS node-environment
# For the torch engine, one of PyTorch's own builds: cpu, or a CUDA one such as cu132.
ARG TORCH=
RUN --mount=type=bind,from=wheels,target=/wheels \
    pip install -c constraints.txt -r node.txt && if [ -n "${TORCH}" ]; then \
    pip install -c constraints.txt --index-url "https://download.pytorch.org/whl/${TORCH}" torch; fi

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --user-group --home-dir /state rarefed \
    && install -d -o rarefed -g rarefed -m 700 /state \
    && install -d -o rarefed -g rarefed /secrets
ENV PATH=/opt/rarefed/bin:$PATH RAREFED_STATE=/state
ENTRYPOINT ["rarefed"]
HEALTHCHECK --interval=10s --start-period=60s CMD ["rarefed", "probe"]

FROM runtime AS aggregator
COPY --from=aggregator-environment /opt/rarefed /opt/rarefed
COPY --from=package /package /opt/rarefed
USER 10001:10001
EXPOSE 7443 8000
CMD ["aggregator", "serve"]

FROM runtime AS node
COPY --from=node-environment /opt/rarefed /opt/rarefed
COPY --from=package /package /opt/rarefed
# The engine is compiled on first start, for the processor that runs it, and kept with the state.
ENV NUMBA_CACHE_DIR=/state/compiled
USER 10001:10001
CMD ["node", "serve", "/site/site.yaml"]

# For the demo stack alone: makes up the sites' data and issues their invitations.
FROM node AS demo-setup
USER root
RUN install -d -o rarefed -g rarefed /sites/site-1 /sites/site-2 /sites/site-3 /sites/site-4
COPY deploy/demo/set_up_sites.py /
USER 10001:10001
HEALTHCHECK NONE
ENTRYPOINT ["python", "/set_up_sites.py"]
CMD []
