<?xml version="1.0" encoding="UTF-8"?>
<!-- Edit this file while `orchestrator serve` runs: a good edit applies at once, and a bad one changes nothing. -->
<BatchOrchestration timezone="UTC"
    xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="orchestration.xsd">
  <Variable name="SERVER" env="JOB_SERVER">https://jobs.example.com</Variable>

  <!-- Each minute, a Python function. See it with `orchestrator runs`. -->
  <Orchestration>
    <Identifier>HELLO</Identifier>
    <scheduler><every>PT1M</every></scheduler>
    <flow>flows/hello.py:greet</flow>
  </Orchestration>

  <!-- Each night, a REST job. Give it your server, look at `orchestrator preview NIGHTLY`, then enable it. -->
  <Orchestration enabled="false">
    <Identifier>NIGHTLY</Identifier>
    <scheduler><scheduled_time>02:30</scheduled_time></scheduler>
    <rest>
      <url>${SERVER}/jobs</url>
      <parameters>
        <parameter><name>job</name><value>nightly-billing</value></parameter>
        <parameter><name>day</name><value>due_date</value><type>context</type><offset>-P1D</offset></parameter>
      </parameters>
    </rest>
  </Orchestration>
</BatchOrchestration>
